"""Selection quality, compared with batch filters and other streaming selectors."""
