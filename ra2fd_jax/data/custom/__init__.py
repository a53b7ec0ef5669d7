"""Readers of users' own FAQs and chat logs, and the masking of personal details."""
