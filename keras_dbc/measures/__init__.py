"""Local and global DBC, bend and risk, and their frozen results."""
