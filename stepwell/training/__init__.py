"""The one training loop, and scoring what it trained."""
