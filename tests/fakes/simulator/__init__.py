"""A mock vLLM, with real sockets and ZeroMQ: python -m fakes.simulator --help"""
