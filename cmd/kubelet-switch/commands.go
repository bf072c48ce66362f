package main

import (
	"cmp"
	"context"
	"os"
	"os/signal"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"kubelet-switch/internal/console"
	"kubelet-switch/internal/fleetcli"
	"kubelet-switch/switcher"
)

// command is one subcommand. least and most limit the number of its arguments.
type command struct {
	name, args, usage string
	least, most       int
	switches          bool // takes the flags of a switch
	fetches           bool // takes the flags of a download
	examples          []example
	do                func(ctx context.Context, c *call) (int, error)
}

// example is a call, without the program's name, and what it does.
type example struct{ call, does string }

func commands() []command {
	return []command{
		{name: "list", usage: "show the installed kubelets, and which the version skew allows", do: list, examples: []example{
			{"list", "see the installed kubelets"},
			{"list --api-version 1.35", "see which of them an API server 1.35 would allow"},
		}},
		{name: "status", usage: "show what is selected and running, and what needs attention", do: status, examples: []example{
			{"status", "exit 3 if the node needs attention"},
			{"status -o prometheus", "print the same as metrics"},
		}},
		{name: "check", args: "[VERSION]", most: 1, switches: true, fetches: true, usage: "run all checks, and show what use would change", do: check, examples: []example{
			{"check", "would the selected kubelet start again, after a reboot for example?"},
			{"check 1.34 --fix", "show the edits that --fix would make for 1.34"},
			{"check 1.34 --add --publish", "download 1.34, check it, and write the verdict on the Node"},
		}},
		{name: "use", args: "VERSION", least: 1, most: 1, switches: true, fetches: true, usage: "check, switch, restart and verify; undo on failure", do: use, examples: []example{
			{"use 1.34", "switch to the installed kubelet 1.34"},
			{"use 1.34.3 --add --drain", "download 1.34.3, drain the node, and switch"},
			{"use latest --fix --soak 5m", "take the newest allowed kubelet, and watch it for five minutes"},
		}},
		{name: "upgrade", args: "VERSION", least: 1, most: 1, switches: true, fetches: true, usage: "upgrade a kubeadm node: check, run kubeadm's step, and switch", do: upgrade, examples: []example{
			{"upgrade 1.34 --add --dry-run", "show kubeadm's step, each setting that changes, and each pod's fate"},
			{"upgrade 1.34 --add --apply", "upgrade the cluster and this node, the first of its control plane"},
			{"upgrade 1.34 --add --drain --keep-settings", "upgrade any other node, and keep its local kubelet settings"},
		}},
		{name: "rollback", switches: true, usage: "reverse the last successful switch", do: rollback, examples: []example{
			{"rollback --dry-run", "see which kubelet and files would be restored"},
			{"rollback --drain", "drain the node, and return to the previous kubelet"},
		}},
		{name: "add", args: "VERSION|FILE|URL", least: 1, most: 1, fetches: true, usage: "put a kubelet into the store: a release, a binary, or the kubelet in a system extension", do: add, examples: []example{
			{"add 1.34", "download the newest patch release of 1.34"},
			{"add ./kubernetes-v1.34.3.raw", "take the kubelet from a system extension"},
		}},
		{name: "remove", args: "VERSION", least: 1, most: 1, usage: "take a kubelet out of the store", do: remove, examples: []example{
			{"remove 1.33.4", "delete the stored kubelet 1.33.4"},
		}},
		{name: "restart", switches: true, usage: "apply an edit of the configuration: check, restart and verify; undo on failure", do: restart, examples: []example{
			{"restart --dry-run", "check an edit of config.yaml, and list the settings that changed"},
			{"restart", "apply it; if the kubelet fails, the last good files are restored"},
			{"restart --last-good", "an edit has stopped the kubelet: restore the last good files, and start it"},
		}},
		{name: "history", usage: "show past switches and refusals", do: history, examples: []example{
			{"history", "list every switch, with its outcome and the reason"},
			{"history -o json", "print the same for a script"},
		}},
		{name: "fleet", args: fleetcli.Arguments, most: 2, usage: fleetcli.Usage, do: fleet, examples: []example{
			{"fleet survey 1.34 --image REGISTRY/kubelet-switch:" + console.Release, "check every node for 1.34"},
			{"fleet upgrade 1.34 --image REGISTRY/kubelet-switch:" + console.Release, "upgrade the control plane, a canary, and then the other workers"},
			{"fleet 1.34", "show which nodes have published a passing check of 1.34"},
			{"fleet 1.34 -l pool=gpu -o wide", "show every finding of the nodes in one pool"},
		}},
		{name: "install", usage: "put the loader, the hooks and the units in place without a package", do: install, examples: []example{
			{"install", "guard this node; the kubelet is not restarted"},
			{"install --dry-run", "list each path that would be written"},
			{"install --root /mnt/image", "install into an image that is being built"},
		}},
		{name: "uninstall", usage: "restore the distribution's own way of starting the kubelet", do: uninstall, examples: []example{
			{"uninstall", "remove the loader and the hooks; the history and the store stay"},
			{"uninstall --purge --dry-run", "list all that kubelet-switch has put on this node"},
		}},
		{name: "version", usage: "print the version of kubelet-switch", do: printVersion, examples: []example{
			{"version -o json", "print it for a script"},
		}},
		{name: "hook", args: "zypp|tukit|health-checker|boot|start|system|rpm|metrics", least: 1, most: 9, usage: "entry points for packaging", do: hook, examples: []example{
			{"hook metrics /var/lib/node_exporter/kubelet-switch.prom", "write the metrics for node_exporter's textfile collector"},
		}},
	}
}

const description = `VERSION is 1.34, v1.34, kubelet1.34, 1.34.3 or latest. Flags can go in any position.
"kubelet-switch COMMAND --help" lists a command's flags, and "man kubelet-switch" has the rest.

Exit codes: 0 done; 1 could not run; 2 usage; 3 refused; 4 failed and undone; 5 the undo failed too.`

// call is one run of a command.
type call struct {
	options  switcher.Options
	settings switcher.Settings
	args     []string
	flags    *cli.Context
	out      *output
}

func run(args []string) int {
	line := console.SortArgs(args, allFlags())
	out := &output{Output: console.New(line.Format)}
	code := console.ExitOK
	app := &cli.App{
		Name: "kubelet-switch", Usage: "switch a node's kubelet without losing the node", Version: console.Release,
		UsageText: "kubelet-switch COMMAND [VERSION] [FLAGS]", Description: description,
		Flags:       append(commonFlags(), &cli.BoolFlag{Name: "version", Usage: "print the version", DisableDefaultText: true}),
		HideVersion: true, HideHelpCommand: true,
		// The library would print to stdout, and exit.
		OnUsageError:   func(_ *cli.Context, err error, _ bool) error { return console.Usage("%v", err) },
		ExitErrHandler: func(*cli.Context, error) {},
		Action: func(c *cli.Context) error {
			if !c.Bool("version") {
				return console.Usage("name a command, such as list, status, check or use")
			}
			return out.PrintVersion(true)
		},
	}
	for _, cmd := range commands() {
		app.Commands = append(app.Commands, &cli.Command{
			Name: cmd.name, Usage: cmd.usage, UsageText: strings.Join(strings.Fields("kubelet-switch "+cmd.name+" "+cmd.args+" [FLAGS]"), " "),
			Hidden: cmd.isHidden(), Description: cmd.describeExamples(), Flags: flagsOf(cmd), OnUsageError: app.OnUsageError, HideHelpCommand: true,
			Action: func(c *cli.Context) (err error) {
				out.errorsLast = c.String("id") != ""
				code, err = cmd.run(c, out)
				return err
			},
		})
	}
	var err error
	if host := os.Getenv(switcher.HostVariable); host != "" {
		err = switcher.EnterHost(host)
	} else if len(line.Words) > 0 && !slices.ContainsFunc(commands(), func(c command) bool { return c.name == line.Words[0] }) {
		err = console.Usage("there is no command %q", line.Words[0])
	} else if err = line.Err; err == nil {
		err = app.Run(line.Ordered())
	}
	if err != nil {
		return out.Failure(switcher.AsError(err))
	}
	if out.Err != nil && code == console.ExitOK {
		return out.Failure(switcher.AsError(out.Err))
	}
	return code
}

// isHidden is true for the command that only packages and units call.
func (cmd command) isHidden() bool { return cmd.name == "hook" }

func (cmd command) describeExamples() string {
	text := "Examples:"
	for _, e := range cmd.examples {
		text += "\n  # " + e.does + "\n  kubelet-switch " + e.call
	}
	return text
}

func (cmd command) run(c *cli.Context, out *output) (int, error) {
	this := &call{args: c.Args().Slice(), flags: c, out: out}
	switch {
	case len(this.args) < cmd.least:
		return 0, console.Usage("%s needs an argument: kubelet-switch %[1]s %s", cmd.name, cmd.args)
	case len(this.args) > cmd.most:
		return 0, console.Usage("%s has an unexpected argument: %q", cmd.name, this.args[cmd.most])
	case slices.Contains(this.args, "") && cmd.name != "hook":
		return 0, console.Usage("%s has an empty argument", cmd.name)
	case c.IsSet("timeout") && c.Duration("timeout") <= 0:
		return 0, console.Usage("--timeout must be more than zero")
	case !slices.Contains([]string{console.Text, console.JSON, map[string]string{"status": console.Prometheus, "fleet": console.Wide}[cmd.name]}, out.Format):
		return 0, console.Usage("%s has no output format %q", cmd.name, out.Format)
	}
	ctx := context.Background()
	if cmd.name == "fleet" || cmd.name == "version" { // a node's settings don't affect them
		return cmd.do(ctx, this)
	}
	if err := this.configure(c, cmd); err != nil {
		return 0, err
	}
	if cmd.name != "hook" && this.options.Root == "" {
		if err := switcher.EnterSnapshot(); err != nil {
			return 0, err
		}
	}
	// The first Ctrl-C asks for an undo. A second one exits without waiting for the undo.
	if cmd.switches || cmd.fetches {
		var stop context.CancelFunc
		ctx, stop = signal.NotifyContext(ctx, os.Interrupt)
		context.AfterFunc(ctx, stop)
	}
	if c.Bool("install") {
		// The checks report a node that can't be set up.
		if _, err := switcher.InstallIfMissing(ctx, this.options); err != nil {
			out.Warn("kubelet-switch was not installed: " + err.Error())
		}
	}
	return cmd.do(ctx, this)
}

func list(ctx context.Context, c *call) (int, error) {
	listing, err := switcher.List(ctx, c.options)
	return console.RefusedUnless(switcher.Unsupported(c.options) == nil), console.Show(c.out.Output, listing, err, c.out.listing)
}

func status(ctx context.Context, c *call) (int, error) {
	report, err := switcher.Status(ctx, c.options)
	if err == nil && c.out.Format == console.Prometheus {
		c.out.EndProgress()
		c.out.Write(switcher.Metrics(report)) // the metrics carry the node's state, so the exit code is always 0
		return console.ExitOK, nil
	}
	return console.RefusedUnless(report.OK), console.Show(c.out.Output, report, err, c.out.report)
}

func check(ctx context.Context, c *call) (int, error) {
	return c.checked(ctx, switcher.Check, c.out.verdict)
}

func (c *call) checked(ctx context.Context, check func(context.Context, switcher.Options, string) (switcher.Verdict, error), text func(switcher.Verdict)) (int, error) {
	verdict, err := check(ctx, c.options, strings.Join(c.args, ""))
	return console.RefusedUnless(verdict.OK || verdict.Published && c.flags.Bool("exit-zero")), console.Show(c.out.Output, verdict, err, text)
}

func use(ctx context.Context, c *call) (int, error) {
	if c.flags.Bool("dry-run") {
		return check(ctx, c)
	}
	return c.switched(switcher.Use(ctx, c.options, c.args[0]))
}

func rollback(ctx context.Context, c *call) (int, error) {
	if c.flags.Bool("dry-run") {
		verdict, err := switcher.CheckRollback(ctx, c.options)
		return console.RefusedUnless(verdict.OK), console.Show(c.out.Output, verdict, err, c.out.verdict)
	}
	return c.switched(switcher.Rollback(ctx, c.options))
}

func restart(ctx context.Context, c *call) (int, error) {
	if c.flags.Bool("dry-run") {
		verdict, err := switcher.CheckRestart(ctx, c.options)
		return console.RefusedUnless(verdict.OK), console.Show(c.out.Output, verdict, err, c.out.verdict)
	}
	result, err := switcher.Restart(ctx, c.options)
	return exitOf(result), showDone(c.out, result, err, c.out.restarted)
}

func exitOf(r switcher.Result) int {
	return cmp.Or(map[switcher.Outcome]int{switcher.RolledBack: console.ExitUndone, switcher.Failed: console.ExitNeedsRepair}[r.Outcome], console.RefusedUnless(r.OK))
}

func (c *call) switched(result switcher.Result, err error) (int, error) {
	return exitOf(result), showDone(c.out, result, err, c.out.result)
}

// showDone is show for a command that changes the node. It ignores a failure to print the result, because exit code 1
// would claim that nothing changed.
func showDone[T any](o *output, result T, err error, text func(T)) error {
	err = console.Show(o.Output, result, err, text)
	o.Err = nil
	return err
}

type historyDocument struct {
	History  []switcher.Entry   `json:"history"`
	Findings []switcher.Finding `json:"findings,omitempty"`
}

func history(_ context.Context, c *call) (int, error) {
	entries, err := switcher.History(c.options)
	why := switcher.Unsupported(c.options)
	return console.RefusedUnless(why == nil), console.Show(c.out.Output, historyDocument{entries, why}, err, c.out.history)
}

func printVersion(_ context.Context, c *call) (int, error) {
	return console.ExitOK, c.out.PrintVersion(false)
}

func fleet(ctx context.Context, c *call) (int, error) {
	return fleetcli.Run(ctx, c.flags, c.out.Output)
}

func install(ctx context.Context, c *call) (int, error) {
	return c.installed(ctx, switcher.Install, switcher.CheckInstall, "Installed")
}

func uninstall(ctx context.Context, c *call) (int, error) {
	return c.installed(ctx, switcher.Uninstall, switcher.CheckUninstall, "Uninstalled")
}

func (c *call) installed(ctx context.Context, do, dryRun func(context.Context, switcher.Options) (switcher.Installation, error), past string) (int, error) {
	if c.flags.Bool("dry-run") {
		do = dryRun
	}
	done, err := do(ctx, c.options)
	return console.RefusedUnless(done.OK), showDone(c.out, done, err, func(i switcher.Installation) { c.out.installation(i, past, c.flags.Bool("dry-run")) })
}
