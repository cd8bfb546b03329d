package rds

// WithSetup returns c with work added to the set-up of every link.
func (c Config) WithSetup(work func()) Config {
	c.beforeOpen = work
	return c
}

// Overflow is how far a socket fills past its read buffer.
const Overflow = overflow
