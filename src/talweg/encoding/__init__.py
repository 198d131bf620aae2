"""The encoder, which lays a model's terms out as features, and its ways from a table to rows."""
