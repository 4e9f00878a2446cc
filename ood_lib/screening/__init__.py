"""The practitioner's tool: from two folders to flags with a stated error rate."""
