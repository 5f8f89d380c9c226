"""The container's root filesystem, which is not trusted, and its dynamic loader."""
