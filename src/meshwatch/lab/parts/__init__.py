"""The lab's brokers and services. Each module here is found by itself."""
