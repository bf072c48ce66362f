// Package switcher implements the commands (verbs) of kubelet-switch as a library. A switch never loses a node: it is
// refused beforehand with the cause, or it succeeds, or it is undone. Nothing here prints or exits.
//
// # Entry points
//
// The verbs run the calling program again, directly or through systemd and the package manager. A program that embeds
// this package must handle each of these invocations:
//
//	Started as                  Call                        Needed by
//	(always, first in main)     Reenter                     every verb, for the sandbox
//	hook worker ID              Work                        Use, Rollback, Upgrade
//	hook boot                   Boot                        Use and Rollback after a power cut; Install
//	kubelet                     Load                        Install
//	hook metrics FILE           Status, WriteMetrics,       Install: the metrics timer
//	                            Annotate
//	hook zypp                   UpdatedSnapshot,            Install
//	                            BeginUpdate, Update.End
//	hook tukit STAGE DIR ID     FinalizeSnapshot            Install
//	hook health-checker check   BootVerdict                 Install
//	hook start                  BeforeStart                 Install
//	hook system                 SystemUpdate                Install, on a node with one kubelet
//	hook rpm                    UpdateHint                  the RPM
//	hook rpm hold               HoldFromScript              the RPM
//
// In a container with HostVariable set, the program must call EnterHost before any verb. To work in the shell of a new OS
// snapshot, it must call EnterSnapshot before a verb that has no Root.
package switcher
