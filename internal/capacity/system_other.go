//go:build !linux

package capacity

// systemBounds knows of none here, so canMap alone decides.
func systemBounds() []bound { return nil }
