"""Making captures from clean scenes: optics, ranges of panels, and the sensor."""
