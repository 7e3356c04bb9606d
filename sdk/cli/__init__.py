"""The `rollyard` command."""
