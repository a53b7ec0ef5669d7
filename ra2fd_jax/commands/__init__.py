"""The command line: each module parses flags, makes one library call and reports errors.

A command imports JAX and transformers only after its flags are parsed, so that --help is fast.
"""
