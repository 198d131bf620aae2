"""The `server` exchange: long-lived workers around an Arrow Flight parameter server."""
