package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// allowAbbreviations takes any unambiguous start of a long flag, as getopt_long does.
// The flags in yielding count only if no other fits, so that they spoil no
// abbreviation that perftest takes. Call it once the command has all its flags.
func allowAbbreviations(cmd *cobra.Command, aliases map[string]string, yielding []string) {
	cmd.InitDefaultHelpFlag()
	names := map[string]string{}
	cmd.Flags().VisitAll(func(f *pflag.Flag) { names[f.Name] = f.Name })
	for alias, name := range aliases {
		if names[name] != "" {
			names[alias] = name
		}
	}
	meanings := func(start string) []string {
		if name := names[start]; name != "" {
			return []string{name}
		}
		var first, second []string
		for spelling, name := range names {
			switch {
			case !strings.HasPrefix(spelling, start):
			case slices.Contains(yielding, spelling):
				second = append(second, name)
			default:
				first = append(first, name)
			}
		}
		if first == nil {
			first = second
		}
		slices.Sort(first)
		return slices.Compact(first)
	}
	cmd.Flags().SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		if found := meanings(name); len(found) == 1 {
			name = found[0]
		}
		return pflag.NormalizedName(name)
	})
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error {
		if unknown := (*pflag.NotExistError)(nil); errors.As(err, &unknown) && unknown.GetSpecifiedShortnames() == "" {
			if found := meanings(unknown.GetSpecifiedName()); len(found) > 1 {
				return fmt.Errorf("--%s is ambiguous: it could be --%s", unknown.GetSpecifiedName(), strings.Join(found, ", --"))
			}
		}
		return err
	})
}
