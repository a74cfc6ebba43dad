"""The code that runs on a host. It is sent over SSH as source, and may import only the standard library and itself.

Under the inventory's `folder`:

    software/NAME-DIGEST/    one package, or the environment of their dependencies; never changed once it is ready
    nodes/NAME/              a node's data, key file, settings and log

Hosts that share a home folder share the software.
"""
