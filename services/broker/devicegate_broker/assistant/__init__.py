"""The Mobilerun assistant: conversations, their turns and their cards."""
