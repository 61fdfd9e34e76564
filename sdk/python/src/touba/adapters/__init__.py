"""Adapters that put a lasting sandbox behind an agent framework. Each module needs its framework, and is an extra."""
