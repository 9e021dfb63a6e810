"""Webcams and network streams.

Each connection is a small process of its own (`child`), which does all the waiting: for a name server, a handshake,
FFmpeg or a driver. It can be killed at any moment, and what its libraries log goes nowhere. It sends pictures and
packets, still compressed, to `camera`, which decodes them. Nothing that the child imports may import Pillow.
"""
