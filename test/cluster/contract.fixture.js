import { method, service, value } from 'rdma-rpc'

export const workers = service('workers', { id: method(value(), value()) })
