// Package version tells which version of this module is running.
package version

import "runtime/debug"

const module = "github.com/goiwarp/iwarp"

// String returns the version that the go command recorded: a tag, a
// pseudo-version, or "(devel)".
func String() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, m := range append(info.Deps, &info.Main) {
			if m.Path == module && m.Version != "" {
				return m.Version
			}
		}
	}
	return "(devel)"
}
