"""From raw tables to the shards that training sees."""
