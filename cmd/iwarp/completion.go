package main

import (
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/goiwarp/iwarp/emul/emultest"
)

// completeFlagValues has the shell offer a flag's choices, and file names only
// for a flag that takes one. It goes by the placeholder that the help shows.
func completeFlagValues(root *cobra.Command) {
	for _, cmd := range root.Commands() {
		cmd.Flags().VisitAll(func(f *pflag.Flag) {
			placeholder, _ := pflag.UnquoteUsage(f)
			var choices []string
			switch lower := strings.ToLower(placeholder); {
			case lower == "" || lower == "file" || lower == "folder":
				return
			case f.Name == "profile":
				choices = emultest.Profiles()
			case f.Name == "atomic_type":
				choices = atomicTypes
			case strings.Contains(placeholder, "|"):
				choices = strings.Split(placeholder, "|")
			}
			// This fails only where the command has a completion of its own, which stays.
			_ = cmd.RegisterFlagCompletionFunc(f.Name, cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp))
		})
	}
}
