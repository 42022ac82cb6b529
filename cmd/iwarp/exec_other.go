//go:build !linux

package main

import (
	"errors"

	"github.com/spf13/cobra"
)

func (*execOptions) run(*cobra.Command, []string) error {
	return errors.New("libibverbs programs run only on Linux")
}
