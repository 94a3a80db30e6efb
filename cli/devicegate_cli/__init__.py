"""The `devicegate` command."""
