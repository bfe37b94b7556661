"""What the core knows, each piece with one owner: the facts, the gangs, the backlog and the agenda."""
