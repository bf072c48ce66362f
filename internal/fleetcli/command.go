// Package fleetcli is the command fleet, which is also the kubectl plugin. It can never switch the workstation itself.
package fleetcli

import (
	"cmp"
	"context"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/urfave/cli/v2"
	"golang.org/x/term"

	"kubelet-switch/internal/console"
	"kubelet-switch/switcher/fleet"
)

const (
	// Plugin is the file that kubectl runs for `kubectl kubelet-switch`.
	Plugin    = "kubectl-kubelet_switch"
	Arguments = "[survey|upgrade] [VERSION]"
	Usage     = "from a workstation: show which nodes are ready for a kubelet, check them all, or upgrade them all"
)

type output struct{ *console.Output }

// Flags returns the flags of the command.
func Flags() []cli.Flag {
	return slices.Concat([]cli.Flag{
		&cli.StringFlag{Name: "output", Aliases: []string{"o"}, Usage: "print `FORMAT`: text, wide or json"},
		&cli.StringFlag{Name: "kubeconfig", Usage: "reach the cluster with `FILE`, not with $KUBECONFIG or ~/.kube/config"},
		&cli.StringFlag{Name: "context", Usage: "use the kubeconfig's context `NAME`"},
		&cli.StringFlag{Name: "selector", Aliases: []string{"l"}, Usage: "take only the nodes whose labels match `SELECTOR`"},
		&cli.StringSliceFlag{Name: "api-version", Usage: "check the version skew against `V[,V]`"},
		&cli.DurationFlag{Name: "timeout", Usage: "wait `TIME` for each answer", DefaultText: "2m"},
	}, surveyFlags(), upgradeFlags())
}

// surveyFlags are for upgrade too.
func surveyFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringFlag{Name: "image", Usage: "survey, upgrade: run `IMAGE` on the nodes", Value: "localhost/kubelet-switch:" + console.Release},
		&cli.StringFlag{Name: "mirror", Usage: "survey, upgrade: have the nodes download from `URL`"},
		&cli.StringSliceFlag{Name: "sha256", Usage: "survey, upgrade: accept a download by the checksum `[NAME=]HEX`, in place of its signature"},
		&cli.StringSliceFlag{Name: "ignore", Usage: "survey, upgrade: treat the errors with the ids `ID[,ID]` as warnings"},
		console.Toggle("fix", "survey, upgrade: remove the flags and gates that the target rejects, where that is harmless"),
		&cli.StringFlag{Name: "namespace", Aliases: []string{"n"}, Usage: "survey, upgrade: run the Jobs in the namespace `NAME`", DefaultText: "kubelet-switch"},
		&cli.StringFlag{Name: "image-pull-secret", Usage: "survey, upgrade: pull the image with the Secret `NAME`"},
		console.Toggle("kubelet-only", "survey, upgrade: run no kubeadm, since other means manage the control plane"),
		console.Toggle("keep-settings", "survey, upgrade: keep the local kubelet settings that kubeadm would drop"),
		&cli.StringFlag{Name: "kubeadm-config", Usage: "survey, upgrade: pass `FILE`, a path on each node, to kubeadm as its --config"},
		console.Toggle("no-drain", "survey, upgrade: for a patch release, drain no node, and refuse one on which a pod would be affected"),
		console.Toggle("dry-run", "survey, upgrade: only print the steps, as Plans of system-upgrade-controller"),
	}
}

func upgradeFlags() []cli.Flag {
	return []cli.Flag{
		console.Toggle("yes", "upgrade: don't ask"),
		&cli.IntFlag{Name: "concurrency", Usage: "upgrade: take `N` workers at a time, after the canary", Value: 1},
		&cli.DurationFlag{Name: "soak", Usage: "upgrade: watch each node for `TIME` before the next; the canary gets at least 2m", DefaultText: "0"},
		&cli.DurationFlag{Name: "drain-timeout", Usage: "upgrade: give each drain `TIME`", DefaultText: "10m"},
		&cli.StringFlag{Name: "until", Usage: "upgrade: start no node after `TIME`, such as 05:30 or 4h"},
	}
}

// Main is the kubectl plugin.
func Main(args []string) (code int) {
	line := console.SortArgs(args, Flags())
	out := console.New(line.Format)
	if len(line.Words) == 0 || line.Words[0] != "fleet" {
		line.Words = slices.Insert(line.Words, 0, "fleet")
	}
	usage := func(_ *cli.Context, err error, _ bool) error { return console.Usage("%v", err) }
	app := &cli.App{HideHelpCommand: true, ExitErrHandler: func(*cli.Context, error) {}, Commands: []*cli.Command{{
		Name: "fleet", HelpName: "kubectl kubelet-switch", Usage: Usage, UsageText: "kubectl kubelet-switch " + Arguments + " [FLAGS]",
		Flags: append(Flags(), console.Toggle("version", "print the version")), OnUsageError: usage, HideHelpCommand: true,
		Action: func(c *cli.Context) (err error) {
			if c.Bool("version") || c.Args().First() == "version" {
				return out.PrintVersion(c.Bool("version"))
			}
			code, err = Run(c.Context, c, out)
			return err
		},
	}}}
	err := line.Err
	if err == nil {
		err = app.Run(line.Ordered())
	}
	if code == console.ExitOK {
		err = cmp.Or(err, out.Err)
	}
	if err != nil {
		return out.Failure(fleet.AsError(err))
	}
	return code
}

// Run runs the command, and returns its exit code.
func Run(ctx context.Context, c *cli.Context, out *console.Output) (int, error) {
	verb, args := "", c.Args().Slice()
	if first := c.Args().First(); first == "survey" || first == "upgrade" {
		verb, args = first, args[1:]
	}
	if err := checkUsage(c, verb, args, out.Format); err != nil {
		return 0, err
	}
	options := fleet.Options{
		Kubeconfig: c.String("kubeconfig"), Context: c.String("context"), Selector: c.String("selector"), APIVersions: c.StringSlice("api-version"), Timeout: c.Duration("timeout"),
	}
	o := output{out}
	if verb == "" {
		report, err := fleet.Read(ctx, options, strings.Join(args, ""))
		return console.RefusedUnless(report.OK), console.Show(out, report, err, o.report)
	}
	rollout := fleet.Rollout{
		Version: args[0], Image: c.String("image"), Mirror: c.String("mirror"), Concurrency: c.Int("concurrency"), KubeletOnly: c.Bool("kubelet-only"),
		Fix: c.Bool("fix"), KeepSettings: c.Bool("keep-settings"), KubeadmConfig: c.String("kubeadm-config"), Ignore: c.StringSlice("ignore"),
		Namespace: c.String("namespace"), ImagePullSecret: c.String("image-pull-secret"), NoDrain: c.Bool("no-drain"),
		Soak: c.Duration("soak"), DrainTimeout: c.Duration("drain-timeout"), Notice: out.Notice, SHA256: strings.Join(c.StringSlice("sha256"), ","),
	}
	if c.IsSet("until") {
		var err error
		if rollout.Until, err = until(c.String("until"), time.Now()); err != nil {
			return 0, err
		}
	}
	// The first Ctrl-C lets the rollout clean up. A second one exits at once.
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop)
	switch {
	case c.Bool("dry-run") && verb == "survey":
		return console.ExitOK, o.plans(fleet.SurveyPlans(ctx, options, rollout))
	case c.Bool("dry-run"):
		return console.ExitOK, o.plans(fleet.UpgradePlans(ctx, options, rollout))
	case verb == "survey":
		report, err := fleet.Survey(ctx, options, rollout, o.progress)
		return console.RefusedUnless(report.OK), console.Show(out, report, err, o.report)
	}
	return o.upgrade(ctx, options, rollout, c.Bool("yes"))
}

// until reads a duration from now, or the next time that the local clock shows a time of day.
func until(text string, now time.Time) (time.Time, error) {
	if d, err := time.ParseDuration(text); err == nil && d > 0 {
		return now.Add(d), nil
	}
	clock, err := time.Parse("15:04", text)
	if err != nil {
		return now, console.Usage("--until: %q is not a time of day such as 05:30, or a duration such as 4h", text)
	}
	next := time.Date(now.Year(), now.Month(), now.Day(), clock.Hour(), clock.Minute(), 0, 0, now.Location())
	if next.Before(now) {
		next = next.AddDate(0, 0, 1)
	}
	return next, nil
}

func (o output) progress(step string) { o.Activity(strings.Split(step, "\n")) }

func checkUsage(c *cli.Context, verb string, args []string, format string) error {
	foreign := map[string][]cli.Flag{"": slices.Concat(surveyFlags(), upgradeFlags()), "survey": upgradeFlags()}[verb]
	if i := slices.IndexFunc(foreign, func(f cli.Flag) bool { return c.IsSet(f.Names()[0]) }); i >= 0 {
		return console.Usage("%s has no flag --%s", strings.TrimSpace("fleet "+verb), foreign[i].Names()[0])
	}
	switch {
	case len(args) > 1:
		return console.Usage("fleet has an unexpected argument: %q", args[1])
	case slices.Contains(args, ""):
		return console.Usage("fleet has an empty argument")
	case verb != "" && len(args) == 0:
		return console.Usage("fleet %s needs a version, such as 1.34", verb)
	case verb != "" && c.IsSet("api-version"):
		return console.Usage("fleet %s has no flag --api-version", verb)
	case c.IsSet("timeout") && c.Duration("timeout") <= 0, c.Int("concurrency") < 1:
		return console.Usage("--timeout and --concurrency must be more than zero")
	case !slices.Contains([]string{console.Text, console.Wide, console.JSON}, format):
		return console.Usage("fleet has no output format %q", format)
	case verb == "upgrade" && !c.Bool("yes") && !c.Bool("dry-run") && (format == console.JSON || !term.IsTerminal(int(os.Stdin.Fd()))):
		return console.Usage("fleet upgrade asks before it changes anything, which needs a terminal and text output; in a script, add --yes")
	}
	return nil
}
