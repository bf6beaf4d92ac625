"""How well each measure ranks trained models by test error."""
