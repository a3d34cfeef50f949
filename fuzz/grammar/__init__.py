"""Random, well-typed statements whose answers SQL determines."""
