"""PointNet++: farthest point sampling, grouping, and a learned alignment."""

import numpy as np

import typedtensor as tt
from typedtensor import nn


def square_distance(src, dst):
    B, N, _ = src.shape
    _, M, _ = dst.shape
    dist = -2 * (src @ dst.permute(0, 2, 1))
    dist += (src**2).sum(-1).reshape(B, N, 1)
    dist += (dst**2).sum(-1).reshape(B, 1, M)
    return dist


def index_points(points, idx):
    B = points.shape[0]
    view_shape = list(idx.shape)
    view_shape[1:] = [1] * (len(view_shape) - 1)
    repeat_shape = list(idx.shape)
    repeat_shape[0] = 1
    batch_indices = tt.arange(B).reshape(*view_shape).tile(*repeat_shape)
    return points[batch_indices, idx, :]


def farthest_point_sample(xyz, npoint):
    B, N, _ = xyz.shape
    centroids = tt.zeros(B, npoint, dtype=tt.i64)
    distance = tt.ones(B, N) * 1e10
    farthest = tt.randint(B, high=N)
    batch_indices = tt.arange(B)
    for i in range(npoint):
        centroids[:, i] = farthest
        centroid = xyz[batch_indices, farthest, :].reshape(B, 1, 3)
        dist = ((xyz - centroid) ** 2).sum(-1)
        mask = dist < distance
        distance[mask] = dist[mask]
        farthest = distance.argmax(-1)
    return centroids


class Alignment(nn.Module):
    def __init__(self, k=3, width=14):
        super().__init__()
        self.k, self.width = k, width
        self.conv = nn.Conv1d(k, width, 1)
        self.fc = nn.Linear(width, k * k)

    def forward(self, x):
        x = self.conv(x).relu().max(2, keepdims=True).reshape(-1, self.width)
        identity = tt.tensor(np.eye(self.k).flatten().astype(np.float32)).reshape(1, self.k**2)
        return (self.fc(x) + identity).reshape(-1, self.k, self.k)


class SetAbstraction(nn.Module):
    def __init__(self, npoint, nsample, in_channel, mlp, group_all=False):
        super().__init__()
        self.npoint, self.nsample, self.group_all = npoint, nsample, group_all
        self.convs, self.bns = [], []
        last_channel = in_channel
        for out_channel in mlp:
            self.convs.append(nn.Conv2d(last_channel, out_channel, 1))
            self.bns.append(nn.BatchNorm2d(out_channel))
            last_channel = out_channel

    def group(self, xyz, points):
        B, N, C = xyz.shape
        if self.group_all:
            grouped = tt.concat([xyz.reshape(B, 1, N, C), points.reshape(B, 1, N, -1)], axis=-1)
            return tt.zeros(B, 1, C), grouped
        new_xyz = index_points(xyz, farthest_point_sample(xyz.detach(), self.npoint))
        idx = square_distance(new_xyz, xyz).argsort(axis=-1)[:, :, : self.nsample]
        grouped = index_points(xyz, idx) - new_xyz.reshape(B, self.npoint, 1, C)
        if points is not None:
            grouped = tt.concat([grouped, index_points(points, idx)], axis=-1)
        return new_xyz, grouped

    def forward(self, xyz, points):
        new_xyz, new_points = self.group(xyz, points)
        new_points = new_points.permute(0, 3, 2, 1)
        for i, conv in enumerate(self.convs):
            new_points = self.bns[i](conv(new_points)).relu()
        return new_xyz, new_points.max(2).permute(0, 2, 1)


class PointNet(nn.Module):
    def __init__(self, num_class, normal_channel=True):
        super().__init__()
        self.normal_channel = normal_channel
        self.align = Alignment()
        self.sa1 = SetAbstraction(9, 5, 6 if normal_channel else 3, [8, 12])
        self.sa2 = SetAbstraction(4, 6, 12 + 3, [10, 16])
        self.sa3 = SetAbstraction(None, None, 16 + 3, [20], group_all=True)
        self.fc = nn.Linear(20, num_class)

    def forward(self, cloud):
        normals = cloud[:, 3:, :].swapaxes(2, 1) if self.normal_channel else None
        xyz = cloud[:, :3, :]
        transform = self.align(xyz)
        xyz, points = self.sa1(xyz.swapaxes(2, 1) @ transform, normals)
        xyz, points = self.sa2(xyz, points)
        _, points = self.sa3(xyz, points)
        return self.fc(points.reshape(len(cloud), 20)).log_softmax(-1), transform


def orthogonality(transform):
    identity = tt.eye(transform.shape[1])[None, :, :]
    return (transform @ transform.swapaxes(2, 1) - identity).norm(axis=(1, 2)).mean()


if __name__ == "__main__":
    points = np.random.default_rng(0).normal(size=(2, 17, 6)).astype(np.float32)
    cloud = tt.tensor(points).swapaxes(2, 1)
    pred, transform = PointNet(num_class=7)(cloud.trace())
    (nn.nll_loss(pred, tt.tensor([3, 6])) + 0.001 * orthogonality(transform)).backward()
