"""The parent's side of compiling for chips that are not there."""
