"""Where shards live and rounds run."""
