"""Events as people and other programs receive them."""
