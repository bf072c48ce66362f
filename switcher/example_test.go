package switcher_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"slices"

	"kubelet-switch/switcher"
)

// This is the minimum that a program needs for a switch: the sandbox, the worker, and the boot after a power cut.
func Example() {
	if err := switcher.Reenter(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	ctx, args := context.Background(), os.Args[1:]
	settings, _ := switcher.ReadSettings("") // on an error, the valid settings are still returned
	var err error
	switch {
	case len(args) == 3 && slices.Equal(args[:2], []string{"hook", "worker"}):
		err = switcher.Work(ctx, args[2])
	case slices.Equal(args, []string{"hook", "boot"}):
		err = switcher.Boot(ctx, settings, nil)
	default:
		var result switcher.Result
		result, err = switcher.Use(ctx, switcher.Options{Drain: true}, "1.34")
		for _, f := range result.Findings {
			fmt.Println(f.Severity, f.ID, switcher.Printable(f.Summary()))
		}
		fmt.Println(result.Outcome, switcher.Printable(result.Reason))
	}
	if err != nil {
		log.Fatal(switcher.Printable(err.Error()))
	}
}
