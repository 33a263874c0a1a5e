"""Where results go. None of these ever makes inference wait."""
