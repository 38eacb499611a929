"""Lengths of time, counted in the five-minute windows of a load."""

WINDOW_SECONDS = 300
HOUR = 12
DAY = 24 * HOUR
WEEK = 7 * DAY

# The model reads two weeks and forecasts a day.
DAYS = 14
CONTEXT = DAYS * DAY
STEPS = DAY
# The pipeline publishes this many steps by default, so they count most in training and in scores.
USUAL_STEPS = 6 * HOUR
