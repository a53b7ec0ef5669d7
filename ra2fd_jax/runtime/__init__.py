"""Devices, sharding, multi-host coordination, signals, and all platform-specific code."""
