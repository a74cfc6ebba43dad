#!/bin/sh
# The image's `dense`. It uses a key file that is mounted in /keys. With none, a first node makes its own in /data.
if [ -z "$DENSE_KEY" ] && [ -e /keys/cluster.key ]; then
    export DENSE_KEY=/keys/cluster.key
fi
exec /opt/dense/bin/dense "$@"
