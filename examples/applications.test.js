import { randomUUID } from 'node:crypto'
import { describe } from 'vitest'
import { testApplications } from './applications.fixture.js'

describe('over shm', () => testApplications(() => `shm://example-${randomUUID()}`))
describe('over tcp', () => testApplications(() => 'tcp://127.0.0.1:0'))
