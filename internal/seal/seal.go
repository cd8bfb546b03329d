// Package seal keeps the interfaces of package verbs from being implemented outside this module,
// so that a later release can add methods to them without breaking anyone.
package seal

// Sealed is embedded by every sealed interface.
type Sealed interface{ sealed() }

// Mark is embedded by every implementation of a sealed interface.
type Mark struct{}

func (Mark) sealed() {}
