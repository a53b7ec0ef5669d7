"""The first step of the policy: what a turn asks, and about which entity."""
