"""From files and data frames to compact rows: read, profile, encode, shuffle."""
