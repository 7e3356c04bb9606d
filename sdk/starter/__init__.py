"""What `rollyard init` writes."""
