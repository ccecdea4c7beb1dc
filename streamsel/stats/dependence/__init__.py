"""Design effects: how much dependent or weighted rows inflate the variance of a test statistic."""
