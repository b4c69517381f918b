"""File discovery and decoding for `load_image_folder`."""
