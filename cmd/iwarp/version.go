package main

import (
	"fmt"
	"runtime"
	"strings"

	"github.com/spf13/cobra"

	"github.com/goiwarp/iwarp"
	"github.com/goiwarp/iwarp/internal/version"
)

func init() { register(newVersionCommand) }

func newVersionCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "version",
		GroupID:           groupTools,
		Short:             "Print the version, and the backends with the default first",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := fmt.Fprintf(cmd.OutOrStdout(), "iwarp %s %s/%s %s\nbackends: %s\n",
				version.String(), runtime.GOOS, runtime.GOARCH, runtime.Version(), strings.Join(iwarp.Backends(), ", "))
			return err
		},
	}
}
