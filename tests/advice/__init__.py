"""Each test provokes a message, does what it says, and sees that this works."""
