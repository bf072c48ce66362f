package main

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"kubelet-switch/internal/console"
	"kubelet-switch/internal/fleetcli"
	"kubelet-switch/switcher"
)

func envName(flag string) string {
	return switcher.SettingsPrefix + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

func commonFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringFlag{Name: "output", Aliases: []string{"o"}, Usage: "print `FORMAT`: text, json, or for status prometheus"},
		&cli.StringFlag{Name: "root", Usage: "work on the tree under `DIR`, and restart nothing"},
		&cli.StringFlag{Name: "kubeconfig", Usage: "reach the cluster with `FILE`, not with the kubelet's own credential"},
		&cli.StringSliceFlag{Name: "api-version", Usage: "check the version skew against `V[,V]`, and ask no API server"},
		&cli.DurationFlag{Name: "timeout", Usage: "wait `TIME` for a kubelet's or a mirror's answer, and for progress towards health", DefaultText: "2m"},
		console.Toggle("verbose", "log each step and decision, and the rehearsed kubelet's output, on stderr"),
	}
}

// hidden returns a flag that only Jobs and packages use, and so no help shows.
func hidden(f *cli.BoolFlag) cli.Flag {
	f.Hidden = true
	return f
}

// switchFlags are those of a command that may restart the kubelet. One that always does hides --no-restart, and rejects it.
func switchFlags(alwaysRestarts bool) []cli.Flag {
	noRestart := console.Toggle("no-restart", "only select; the change waits for the kubelet's next start")
	noRestart.Hidden = alwaysRestarts
	return []cli.Flag{
		console.Toggle("dry-run", "only check"),
		console.Toggle("fix", "remove the flags and gates that the target rejects, where that is harmless"),
		console.Toggle("drain", "cordon and evict before the switch, and uncordon after it"),
		&cli.DurationFlag{Name: "drain-timeout", Usage: "give the drain `TIME`", DefaultText: "--timeout"},
		noRestart,
		&cli.StringFlag{Name: "rehearsal", Usage: "`KIND` full really starts the target in a sandbox; config stops it after validation", DefaultText: "full"},
		&cli.DurationFlag{Name: "soak", Usage: "keep watching the verified kubelet for `TIME`, and undo if it fails", DefaultText: "0"},
		&cli.StringSliceFlag{Name: "ignore", Usage: "treat the errors with the ids `ID[,ID]` as warnings"},
		console.Toggle("force", "treat every error that can be ignored as a warning, except unmanaged-pod, local-data, manifest and etcd"),
		console.Toggle("unattended", "for automation: also refuse if a check has no answer, if this switch failed before, or if it is a second rollback"),
		hidden(console.Toggle("install", "first run install, if kubelet-switch is not installed on this node")),
		hidden(console.Toggle("no-drain", "refuse unless the rehearsal shows that each pod keeps running")),
		&cli.StringFlag{Name: "id", Usage: "get the result of an earlier request with this `ID`, if there is one", Hidden: true},
	}
}

// fetchFlags returns the download flags. The first is --add, which the add command leaves out.
func fetchFlags() []cli.Flag {
	return []cli.Flag{
		console.Toggle("add", "download the target first, if it is missing"),
		&cli.StringFlag{Name: "mirror", Usage: "download from `URL`", DefaultText: "https://dl.k8s.io"},
		&cli.StringSliceFlag{Name: "sha256", Usage: "accept only the checksum `[NAME=]HEX`, in place of a signature; NAME is kubelet by default"},
	}
}

func checkFlags() []cli.Flag {
	return []cli.Flag{
		console.Toggle("publish", "write the verdict on this node's Node, for fleet to read"),
		hidden(console.Toggle("exit-zero", "exit 0 once the verdict is published, whatever it says")),
	}
}

func restartFlags() []cli.Flag {
	return []cli.Flag{console.Toggle("last-good", "first restore the last good configuration; the edited files are saved")}
}

// uninstallFlags are those of uninstall. install has only the first.
func uninstallFlags() []cli.Flag {
	return []cli.Flag{
		console.Toggle("dry-run", "only list each path that would be written or removed"),
		console.Toggle("purge", "also delete the binary, the store and the state, with the history and the snapshots of etcd"),
	}
}

func flagsOf(cmd command) []cli.Flag {
	switch {
	case cmd.name == "fleet":
		return fleetcli.Flags()
	case cmd.name == "version":
		return commonFlags()[:1]
	case cmd.name == "install":
		return append(uninstallFlags()[:1], commonFlags()...)
	case cmd.name == "uninstall":
		return append(uninstallFlags(), commonFlags()...)
	case cmd.name == "check":
		return slices.Concat(switchFlags(false), fetchFlags(), checkFlags(), commonFlags())
	case cmd.name == "upgrade":
		return slices.Concat(upgradeFlags(), switchFlags(true), fetchFlags(), checkFlags(), commonFlags())
	case cmd.name == "restart":
		return slices.Concat(restartFlags(), switchFlags(true), commonFlags())
	case cmd.switches && cmd.fetches:
		return slices.Concat(switchFlags(false), fetchFlags(), commonFlags())
	case cmd.switches:
		return append(switchFlags(false), commonFlags()...)
	case cmd.fetches:
		return append(fetchFlags()[1:], commonFlags()...)
	}
	return commonFlags()
}

func allFlags() []cli.Flag {
	return slices.Concat(switchFlags(false), fetchFlags(), checkFlags(), restartFlags(), upgradeFlags(), uninstallFlags(), commonFlags(), fleetcli.Flags())
}

// configure takes each option from its flag, else the environment, else the settings file.
func (c *call) configure(flags *cli.Context, cmd command) (err error) {
	o := &c.options
	o.Root = cmp.Or(flags.String("root"), os.Getenv(envName("root")))
	c.settings, err = switcher.ReadSettings(o.Root)
	for _, warning := range c.settings.Warnings {
		c.out.Warn(warning)
	}
	if cmd.name == "hook" {
		if err != nil {
			c.out.Warn(err.Error() + "; the default applies")
		}
		if o.Root != "" {
			return console.Usage("a hook works on the running system, so it takes no root")
		}
	} else if err != nil {
		return err
	}
	items := func(name string) []string {
		text := cmp.Or(strings.Join(flags.StringSlice(name), ","), os.Getenv(envName(name)))
		return strings.FieldsFunc(text, func(r rune) bool { return r == ',' || r == ' ' })
	}
	toggle := func(name string, setting bool) bool {
		if flags.IsSet(name) {
			return flags.Bool(name)
		}
		return setting
	}
	o.APIVersions, o.Kubeconfig = items("api-version"), cmp.Or(flags.String("kubeconfig"), c.settings.Kubeconfig)
	if o.Kubeconfig != "" && o.Root == "" {
		if o.Kubeconfig, err = filepath.Abs(o.Kubeconfig); err != nil {
			return err
		}
	}
	o.Timeout, o.Progress = cmp.Or(flags.Duration("timeout"), c.settings.Timeout), c.out.Progress
	o.BeforeSwitch, o.Output, o.Verbose = c.out.beforeSwitch, c.out.Notice, flags.Bool("verbose")
	if o.Verbose { // the log has every step
		o.Log, o.Progress, o.Output = os.Stderr, nil, nil
	}
	if cmd.fetches {
		o.Mirror, o.MirrorCA, o.SHA256 = cmp.Or(flags.String("mirror"), c.settings.Mirror), c.settings.MirrorCA, strings.Join(items("sha256"), ",")
		o.Add = toggle("add", c.settings.Add)
	}
	if !cmd.switches {
		o.Purge = flags.Bool("purge")
		return nil
	}
	if !o.Add && (flags.IsSet("mirror") || flags.IsSet("sha256")) {
		return console.Usage("--mirror and --sha256 are for a download, so they go with --add")
	}
	o.Ignore, o.Soak = items("ignore"), c.settings.Soak
	o.Rehearsal = cmp.Or(flags.String("rehearsal"), c.settings.Rehearsal)
	if flags.IsSet("soak") {
		o.Soak = flags.Duration("soak")
	}
	o.Force, o.Unattended, o.Fix = toggle("force", c.settings.Force), flags.Bool("unattended"), toggle("fix", c.settings.Fix)
	o.LastGood, o.NoDrain, o.DrainTimeout, o.ID = flags.Bool("last-good"), flags.Bool("no-drain"), flags.Duration("drain-timeout"), flags.String("id")
	// A flag overrides a setting that conflicts with it.
	o.NoRestart = toggle("no-restart", c.settings.NoRestart && !flags.Bool("drain") && cmd.name != "restart" && cmd.name != "upgrade")
	o.Drain = toggle("drain", c.settings.Drain && !o.NoRestart && !o.NoDrain && o.Root == "")
	o.Publish = toggle("publish", c.settings.Publish && o.Root == "" && cmd.name == "check")
	if cmd.name == "upgrade" && !flags.Bool("dry-run") && o.Publish {
		return console.Usage("--publish goes with --dry-run")
	}
	if flags.Bool("exit-zero") && !o.Publish {
		return console.Usage("--exit-zero goes with --publish")
	}
	if o.NoRestart && cmd.name == "restart" {
		return console.Usage("restart can't be combined with --no-restart; to check without switching, add --dry-run")
	}
	return nil
}
