"""What the analyses of a finished run share."""
