"""Learn a profile from a real toolchain: make small cases, ask about them, reduce the answers to limits."""
