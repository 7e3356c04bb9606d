// Replace this with your agent. `signal` aborts on a cancel, a timeout or a shutdown. Throw an
// error with `retry: true` when the infrastructure is at fault, so that nothing is scored.
export default async function agent(task, { resources, signal }) {
  signal.throwIfAborted();
  const greeting = resources.greeting.replaceAll("{name}", () => task.name);
  return {
    reward: Number(greeting === task.expected),
    output: greeting,
    feedback: `The greeting should be "${task.expected}".`,
  };
}
