// Runs before each test file under a card profile, and fails the test during which any process breaks a rule.
import { mkdtempSync } from 'node:fs'
import { rdmaProblem } from '@rdma-rpc/native'
import { afterAll, beforeEach, expect, onTestFinished } from 'vitest'
import { readPanel, takeViolations } from './panel.js'

process.env.RDMA_RPC_CARD_PANEL ??= mkdtempSync('/dev/shm/card-')

// Only a verb that passes through the layer makes a panel, so this throws if the addon has found a way around it.
rdmaProblem()
readPanel()

const expectNoViolations = () => expect(takeViolations(), 'the rules of the card that were broken').toEqual([])

// These run in reverse order, so the first comes after the test's own clean-up.
beforeEach(() => onTestFinished(expectNoViolations))
afterAll(expectNoViolations)
