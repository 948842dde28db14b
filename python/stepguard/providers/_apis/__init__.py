"""How each provider's APIs word their requests, replies and streams."""
