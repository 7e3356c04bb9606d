// A command agent. It labels a review like the line of the guide that shares most words with it.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";

const task = JSON.parse(readFileSync(process.env.ROLLYARD_TASK_FILE, "utf8"));
const guide = readFileSync(join(process.env.ROLLYARD_RESOURCES_DIR, "guide"), "utf8");

const words = (text) => text.toLowerCase().match(/\p{L}{4,}|good|bad/gu) ?? [];
const shared = (text) => words(text).filter((word) => words(task.text).includes(word)).length;
const lines = [...guide.matchAll(/^- (.+) -> (\w+)/gm)];
const [, nearest, label] = lines.sort((a, b) => shared(b[1]) - shared(a[1]))[0];
console.log(`nearest line: ${nearest}`); // What a command prints is kept in its trace.

const result = {
  reward: Number(label === task.expected),
  output: label,
  feedback: `The review is ${task.expected}.`,
};
writeFileSync(process.env.ROLLYARD_RESULT_FILE, JSON.stringify(result));
